site_name: uqsindy
theme: readthedocs
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            filters: ["!^_"]
nav:
  - Tutorial: index.md
  - Gallery: gallery.md
  - Fitting: fitting.md
  - Reading a result: results.md
  - Verdicts: verdicts.md
  - Data and files: data.md
  - With no library: growth.md
  - Libraries and known physics: libraries.md
  - How to fit:
      - Several runs and blanks: how-to/runs.md
      - Runs that differ: how-to/populations.md
      - Inputs and time: how-to/inputs.md
      - Doses: how-to/doses.md
      - What an instrument sees: how-to/observations.md
      - Positive and absent species: how-to/positive.md
      - Position alone: how-to/second-order.md
      - Hidden states: how-to/hidden-states.md
      - A reaction scheme: how-to/reactions.md
      - Counts and outliers: how-to/noise.md
      - Chaos and model error: how-to/process-noise.md
      - Noise that depends on the state: how-to/noise-laws.md
      - Maps: how-to/maps.md
  - More tools:
      - Quicker methods: methods.md
      - The neural variant: neural.md
      - Deterministic SINDy: sindy.md
      - PDEs: pdes.md
      - Saved fits: saving.md
      - Many fits: many-fits.md
      - Command line: command-line.md
      - From PySINDy: from-pysindy.md
  - Measured figures:
      - Posteriors: figures.md
      - Stated models, populations and machines: figures-experiments.md
      - Speed: figures-speed.md
      - SINDy and PDEs: figures-pde.md
  - Background:
      - The method: method.md
      - Limits: limits.md
      - Reference: reference.md
      - Architecture: architecture.md
