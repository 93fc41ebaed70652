"""The notebook widget, which `study.widget()` returns. It uses only the lab's public API.

Data flows one way. A click in the browser becomes a message (`messages`), which a `worker` thread turns into an
action (`actions`, `keeping`). An action makes a new, immutable `state`. The `store` holds the current one, has
the whole `page` drawn from it as HTML, and hands that to the `widget`, whose scripts in `browser/` patch what is
on show. Start reading at `widget.Workbench`.

Three words recur. The *pick* is the choice on show. A *job* is the work that one message asks for. A state's
*generation* counts the studies that the workbench showed before the current one, and is unrelated to Poseidon's
generations.
"""
