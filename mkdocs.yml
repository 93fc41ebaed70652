site_name: poseidon-lab
site_description: A Jupyter workbench that makes numeric kernels faster or more accurate, and measures both.
# Links name files, so that site/index.html opens without a server. Only the search needs `mkdocs serve`.
use_directory_urls: false
exclude_docs: |
  *.py
  __pycache__/
  /theme/

theme:
  name: mkdocs
  custom_dir: docs/theme
  color_mode: auto
  user_color_mode_toggle: true
  navigation_depth: 3
  # The theme would load highlight.js from the network. Pygments colours the code at build time.
  highlightjs: false
extra_css:
  - assets/manual.css

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: null
            extensions: [docs/fence_examples.py]
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start:
      - index.md
      - install.md
      - tutorial.md
  - Guides:
      - guides/lost-digits.md
      - guides/reductions.md
      - guides/wide.md
      - guides/patch.md
      - guides/faster.md
      - guides/drop-in.md
      - guides/shipping.md
      - guides/optimize.md
      - guides/check.md
      - guides/inputs.md
      - guides/compiled.md
      - guides/gpu.md
      - guides/products.md
      - guides/rewrites.md
      - guides/several-kernels.md
      - guides/workbench.md
      - guides/command.md
      - guides/export.md
      - guides/poseidon.md
      - guides/teaching.md
      - guides/doctor.md
  - How it works:
      - explanations/pipeline.md
      - explanations/partial-evaluation.md
      - explanations/accuracy.md
      - explanations/original.md
      - explanations/search.md
      - explanations/speed.md
      - explanations/guards.md
      - explanations/confirmation.md
      - explanations/large-inputs.md
      - explanations/blame.md
      - explanations/products.md
      - explanations/packages.md
      - explanations/poseidon-model.md
  - Reference:
      - api.md
      - reference/docstrings.md
      - reference/glossary.md
      - reference/options.md
      - reference/numpy.md
      - reference/complex-and-special.md
      - reference/python.md
      - reference/formulas.md
      - reference/compiled.md
      - reference/formats.md
      - reference/data-files.md
      - reference/files.md
      - reference/packages.md
      - reference/exports.md
      - reference/limits.md
      - reference/benchmarks.md
  - Contributing: contributing.md
