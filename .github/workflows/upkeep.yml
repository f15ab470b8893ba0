# Every hour: remove what has no live run, and look for drift.
name: upkeep
on:
  schedule:
    - cron: "17 * * * *"
  workflow_dispatch:
permissions: {}

jobs:
  upkeep:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    permissions:
      contents: read
      id-token: write # to become the applier
    strategy:
      fail-fast: false
      matrix:
        environment: ${{ fromJSON(vars.ENVIRONMENTS || '["dev"]') }}
    # Neither prod's approval nor an apply that waits for one may hold gc up; leases keep the two apart.
    environment: ${{ matrix.environment }}-gc
    concurrency:
      group: upkeep-${{ matrix.environment }}
      cancel-in-progress: false
    env:
      ENV: ${{ matrix.environment }}
      PROVIDER: ${{ vars[format('{0}_PROVIDER', matrix.environment)] }}
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - uses: google-github-actions/auth@7c6bc770dae815cd3e89ee6cdf493a5fab2cc093 # v3.0.0
        if: env.PROVIDER != ''
        with:
          workload_identity_provider: ${{ env.PROVIDER }}
          service_account: ${{ vars[format('{0}_APPLY', matrix.environment)] }}
      - run: make gc
      - if: ${{ !cancelled() }}
        run: make drift
