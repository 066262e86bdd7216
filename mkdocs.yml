site_name: neurosar
use_directory_urls: false  # so that the built pages link to each other without a server

theme:
  name: material
  font: false  # the site fetches nothing
  features: [navigation.sections, navigation.footer, content.code.copy]

nav:
  - Contents: index.md
  - Tutorial: tutorial.md
  - Spiking networks: [convert.md, repair.md, formats.md, mapping.md, simulate.md, events.md, streams.md, tasks.md, gpu.md, lava.md, stock.md]
  - CNNs: [fpga.md, onnx.md, sigma-delta.md, rtl.md, fft-convolution.md]
  - Ships: [data.md, train.md, train-for-chip.md]
  - Experiments: [report.md, calibrate.md, sweep.md, cluster.md, papers.md]
  - Reference:
      - costs.md
      - findings.md
      - hardware.md
      - fpga-model.md
      - fpga-fixed-point.md
      - files.md
      - commands.md
      - api.md
      - results.md
      - glossary.md
  - The code: [internals.md, extending.md]

hooks: [docs/list_commands.py]
exclude_docs: |
  *.py
  __pycache__/

validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            show_bases: false
            show_root_heading: true
            show_source: false
