name: Set up
description: Installs Python and micromamba. The Makefile installs the rest on Linux, and only names it on macOS.

runs:
  using: composite
  steps:
    - uses: actions/setup-python@v7
      with:
        python-version: "3.12"
    - uses: mamba-org/setup-micromamba@v3
      with:
        micromamba-version: 2.9.0-0
        init-shell: none
    - if: runner.os == 'macOS'
      shell: bash
      run: brew install $(awk '/^(build|test) / && $3 != "-" && $3 !~ /^python/ {print $3}' scripts/packages.txt)
    - if: runner.os == 'Linux'
      shell: bash
      # Ubuntu forbids the namespaces in which some tests run without a network.
      run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
