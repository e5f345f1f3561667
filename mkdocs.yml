site_name: beam-dataflow
strict: true
# The built pages then open from the disk, with no server.
use_directory_urls: false
hooks: [docs/hooks.py]
watch: [README.md, beam_dataflow]

validation:
  nav: {omitted_files: warn}
  links: {anchors: warn, unrecognized_links: warn}

# Highlighted when it is built, so that a page loads nothing from elsewhere.
theme: {name: readthedocs, highlightjs: false, navigation_depth: 2}
extra_css: [docs/style.css]

markdown_extensions:
  - pymdownx.superfences
  - pymdownx.highlight: {noclasses: true}
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            # Signatures and docstrings are completed on importing, from the declared parameters.
            force_inspection: true
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            docstring_section_style: list
            filters: ["!^_"]
            inherited_members: [batched, push, advance, flush]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            line_length: 80
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false

nav:
  - README.md
  - Guides:
      - docs/guides/first-pipeline.md
      - docs/guides/live-speech.md
      - docs/guides/sensors.md
      - docs/guides/files.md
      - docs/guides/testing.md
      - docs/guides/production.md
  - Recipes:
      - docs/recipes/short.md
      - docs/recipes/kafka.md
      - docs/recipes/service.md
      - docs/recipes/live-models.md
      - docs/recipes/yaml.md
      - docs/recipes/cann.md
  - Rules:
      - docs/reference/frames.md
      - docs/reference/cutting.md
      - docs/reference/streaming.md
      - docs/reference/chains.md
      - docs/reference/batchers.md
      - docs/reference/several-inputs.md
      - docs/reference/intervals.md
      - docs/reference/models.md
      - docs/reference/model-state.md
      - docs/reference/speech.md
      - docs/reference/audio.md
      - docs/reference/tables.md
      - docs/reference/rows.md
      - docs/reference/plotting.md
      - docs/reference/command.md
      - docs/reference/errors.md
      - docs/reference/metrics.md
      - docs/reference/runners.md
      - docs/reference/formats.md
  - API:
      - docs/api/frames.md
      - docs/api/cutting.md
      - docs/api/reading.md
      - docs/api/models.md
      - docs/api/output.md
      - docs/api/errors.md
      - docs/api/testing.md
      - docs/api/flags.md
  - The project:
      - docs/performance.md
      - docs/tested.md
      - docs/architecture.md
      - examples/README.md
      - CONTRIBUTING.md
      - CHANGELOG.md
