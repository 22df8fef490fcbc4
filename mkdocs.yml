site_name: causalfair
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
nav:
  - Tutorial:
      - index.md
  - Tasks:
      - audit.md
      - graph.md
      - decisions.md
      - continuous.md
      - checking.md
      - explaining.md
      - recourse.md
      - measuring.md
      - correcting.md
      - report.md
      - large-tables.md
  - Concepts:
      - concepts.md
      - evidence.md
  - Reference:
      - models.md
      - real-tables.md
      - graph-formats.md
      - command-line.md
      - datasets.md
      - engines.md
      - methods.md
      - measures.md
      - mitigation.md
      - limits.md
      - benchmarks.md
      - api.md
      - glossary.md
      - references.md
      - extending.md
      - development.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: { warn_missing_types: false }
            inherited_members: true
            filters: ["!^_"]
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_source: false
