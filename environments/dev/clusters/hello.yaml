image: nvidia/cuda:12.8.1-base-ubuntu24.04
job:
  command: nvidia-smi -L
infra:
  name_prefix: hello
  zone: us-central1-a
  machine_type: g2-standard-4
  node_count: 2
  max_run: 30m
