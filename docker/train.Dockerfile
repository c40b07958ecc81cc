# PyTorch's Linux wheels bring their own CUDA libraries; the host needs only the NVIDIA driver and container toolkit.
FROM python:3.12-slim

# torch.compile needs a compiler.
RUN apt-get update && apt-get install --yes --no-install-recommends g++ && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml constraints.txt README.md /source/
COPY pdlightning /source/pdlightning
COPY experiments /source/experiments
RUN pip install --no-cache-dir --constraint /source/constraints.txt "/source[ray,xgboost]" psycopg2-binary

RUN useradd --create-home trainer
USER trainer
WORKDIR /home/trainer
RUN mkdir mlruns .cache && cp -r /source/experiments .
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
ENTRYPOINT ["pdlightning"]
