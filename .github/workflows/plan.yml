# Plans each environment for a pull request from this repository, and keeps one comment for each.
name: plan
on:
  pull_request:
permissions: {}

jobs:
  plan:
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: read
      id-token: write # to become the planner
      pull-requests: write # for the comment
    strategy:
      fail-fast: false
      matrix:
        environment: ${{ fromJSON(vars.ENVIRONMENTS || '["dev"]') }}
    # A plan takes no lock and must not displace a waiting apply, so it stays out of the environment's group.
    concurrency:
      group: plan-${{ matrix.environment }}-${{ github.ref }}
      cancel-in-progress: true
    env:
      ENV: ${{ matrix.environment }}
      PROVIDER: ${{ vars[format('{0}_PROVIDER', matrix.environment)] }}
      COMMENT: plan.md
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - uses: google-github-actions/auth@7c6bc770dae815cd3e89ee6cdf493a5fab2cc093 # v3.0.0
        if: env.PROVIDER != ''
        with:
          workload_identity_provider: ${{ env.PROVIDER }}
          service_account: ${{ vars[format('{0}_PLAN', matrix.environment)] }}
      - run: make plan
      - if: ${{ !cancelled() }}
        run: make comment
        env:
          GH_TOKEN: ${{ github.token }}
          PR: ${{ github.event.pull_request.number }}
