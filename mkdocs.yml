site_name: causalfair
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
nav:
  - Concepts: index.md
  - Auditing:
      - audit.md
      - Real tables: real-tables.md
      - Age and other quantities: continuous.md
      - evidence.md
      - models.md
      - graph.md
      - engines.md
      - checking.md
      - explaining.md
      - decisions.md
      - subgroups.md
      - uncertainty.md
      - large-tables.md
  - Measuring:
      - group-fairness.md
      - group-probabilities.md
      - individual-fairness.md
  - Correcting:
      - alternatives.md
      - mitigation.md
      - fair-prediction.md
      - tradeoff.md
  - Sharing:
      - report.md
      - command-line.md
  - Reference:
      - datasets.md
      - limits.md
      - benchmarks.md
      - glossary.md
      - references.md
      - api.md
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
