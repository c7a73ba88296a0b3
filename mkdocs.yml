site_name: multiceleba
site_description: Find, measure and cure the shortcuts that image classifiers take
use_directory_urls: false
hooks: [docs/theme/pages.py]
exclude_docs: |
  /tutorial/
  /theme/*
  !/theme/style.css
extra_css: [theme/style.css]
watch: [README.md, CONTRIBUTING.md, DATASET_CARD.md, CHANGELOG.md, multiceleba, reference_training]

theme:
  name: material
  font: false # They would be fetched from Google.
  icon:
    logo: material/call-split
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      primary: black
      accent: deep orange
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: black
      accent: deep orange

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - sane_lists
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            preload_modules: [multiceleba]
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Start:
      - Overview: index.md
      - tutorial.md
      - concepts.md
  - Data:
      - building.md
      - own-data.md
      - benchmarks.md
      - loading.md
      - analysis.md
  - Train:
      - training.md
      - methods.md
      - networks.md
      - features.md
      - own-loop.md
      - sweeps.md
      - Extending: extending.md
  - Judge:
      - predicting.md
      - scoring.md
      - inspecting.md
      - leaderboard.md
  - Reference:
      - commands.md
      - api.md
      - results.md
      - speed.md
      - faults.md
      - Data set card: DATASET_CARD.md
  - Develop:
      - architecture.md
      - CONTRIBUTING.md
      - CHANGELOG.md
