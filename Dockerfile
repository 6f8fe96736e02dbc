FROM python:3.11-slim AS build

# Empty takes PyPI's torch, which brings CUDA 13: a GPU needs NVIDIA's driver 580 or later.
# PyTorch's index of CPU wheels saves gigabytes.
ARG TORCH_INDEX_URL=
ENV PATH=/opt/reaas/bin:$PATH PIP_NO_CACHE_DIR=1
WORKDIR /source
COPY constraints.txt .
RUN python -m venv /opt/reaas
RUN pip install -c constraints.txt ${TORCH_INDEX_URL:+--index-url $TORCH_INDEX_URL} torch
# auto_LiRPA's release on PyPI pins a torch from 2022, so it goes in without its dependencies.
RUN pip install --no-deps auto_LiRPA==0.3 appdirs tqdm
COPY . .
RUN pip install -c constraints.txt .

FROM python:3.11-slim

RUN useradd --uid 10001 --create-home reaas
COPY --from=build /opt/reaas /opt/reaas
ENV PATH=/opt/reaas/bin:$PATH HOME=/home/reaas PYTHONUNBUFFERED=1
# Else torch runs some GPU operations through Triton, which needs a C compiler.
ENV TORCH_DISABLE_NATIVE_JIT=1
USER 10001
WORKDIR /home/reaas
# What `up` stores. A new volume takes its owner from this folder.
RUN mkdir -p -m 700 /home/reaas/.local/share/reaas
VOLUME /home/reaas/.local/share/reaas
EXPOSE 8000
ENTRYPOINT ["reaas-server"]
CMD ["up", "--host", "0.0.0.0"]
