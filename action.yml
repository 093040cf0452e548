name: vllint
description: Find the rows that would crash or silently corrupt vision-language training.
inputs:
  paths:
    description: Datasets, folders or globs, separated by spaces or line ends. Quote a path that has a space. By default, the datasets of the trainer's config, or else the whole checkout.
    default: ""
  train-config:
    description: The trainer's config or script, which gives the model, the datasets and the limits.
    default: ""
  model:
    description: A preset, a processor folder or a Hub id.
    default: ""
  max-length:
    description: The training length limit, in tokens.
    default: ""
  baseline:
    description: A file from `vllint scan --write-baseline`. Its findings are known, and only new ones fail.
    default: ""
  args:
    description: More options for `vllint scan`, such as --no-media or --strict.
    default: ""
runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.12"
        update-environment: false
    - name: Install vllint
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/vllint"
        bin="$RUNNER_TEMP/vllint/bin"
        [ -d "$bin" ] || bin="$RUNNER_TEMP/vllint/Scripts" # on Windows
        "$bin/python" -m pip install --quiet "$GITHUB_ACTION_PATH"
    - name: Scan
      shell: bash
      # Inputs reach the script through the environment, and are split without a shell, so none can run as code.
      env:
        VLLINT_PATHS: ${{ inputs.paths }}
        VLLINT_TRAIN_CONFIG: ${{ inputs.train-config }}
        VLLINT_MODEL: ${{ inputs.model }}
        VLLINT_MAX_LENGTH: ${{ inputs.max-length }}
        VLLINT_BASELINE: ${{ inputs.baseline }}
        VLLINT_ARGS: ${{ inputs.args }}
      run: |
        bin="$RUNNER_TEMP/vllint/bin"
        [ -d "$bin" ] || bin="$RUNNER_TEMP/vllint/Scripts"
        "$bin/python" -P - <<'PYTHON'
        import os, shlex, subprocess, sys

        named = {"--model": os.environ["VLLINT_MODEL"], "--max-length": os.environ["VLLINT_MAX_LENGTH"]}
        named["--baseline"] = os.environ.get("VLLINT_BASELINE")
        named["--train-config"] = os.environ.get("VLLINT_TRAIN_CONFIG")
        paths = shlex.split(os.environ["VLLINT_PATHS"])
        command = [sys.executable, "-P", "-m", "vllint"]
        command += ["scan", "--format", "github", *(f"{flag}={value}" for flag, value in named.items() if value)]
        command += [*shlex.split(os.environ["VLLINT_ARGS"]), *(["--", *paths] if paths else ["--project"])]
        sys.exit(subprocess.call(command))  # on Windows, exec would lose the exit status
        PYTHON
