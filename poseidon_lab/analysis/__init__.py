"""Tools that look at floats and kernels without searching for anything, and so need no study.

Each module has one public entry point or a few, which `api` exports: `bits`, `spacing`, `conditioning`, `calls`
and `products` are the tools of `lab.teach`, and `disassembly` is `lab.disassemble`. Most return a `chart.Chart`.
"""
