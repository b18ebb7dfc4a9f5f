# The manual as a site. `./dev docs` builds it, and tools/docs_site/ adds the pages that are generated.
site_name: detfuse
site_dir: out/site
strict: true
hooks: [tools/docs_site/hooks.py]
watch: [README.md, python/detfuse]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: /source/

theme:
  name: material
  font: false # Web fonts would need a network.
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

markdown_extensions:
  - admonition
  - pymdownx.details
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search:
      separator: '[\s\-,.:()\[\]"/]+'
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: ["!^_"]
            members_order: source
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_overloads: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Guide:
      - guide/install.md
      - guide/accelerate.md
      - guide/migration.md
      - guide/fuse.md
      - guide/tracing.md
      - guide/pytorch.md
      - guide/own_ops.md
      - guide/deploy.md
      - guide/cpp.md
      - guide/troubleshooting.md
  - Reference:
      - Overview: reference/README.md
      - reference/core.md
      - reference/detection.md
      - reference/tensor.md
      - reference/torch.md
      - reference/cpp.md
      - reference/differences.md
      - reference/runtime.md
      - performance.md
      - changelog.md
  - Internals:
      - internals/walkthrough.md
      - internals/architecture.md
      - internals/layout.md
      - internals/terms.md
      - internals/contributing.md
      - internals/testing.md
