FROM pytorch/pytorch:2.7.1-cuda12.8-cudnn9-runtime
COPY train.py /workspace/train.py
USER 1000
