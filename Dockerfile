# Mesa's software Vulkan driver lets the GPU check run without a GPU. Debian 12's is too old for LiteRT.
FROM mambaorg/micromamba:2 AS mesa
USER root
RUN micromamba create -q -y -p /opt/mesa -c conda-forge mesa-lavapipe libvulkan-loader \
 && mkdir /opt/mesa/vulkan \
 && ln -s ../lib/libvulkan.so.1 /opt/mesa/vulkan/ \
 && cp /opt/mesa/share/vulkan/icd.d/lvp_icd.*.json /opt/mesa/share/vulkan/icd.d/lavapipe.json

FROM node:22-bookworm-slim AS litertjs
WORKDIR /page
COPY package.json ./
RUN npm install --silent --ignore-scripts && cp -r node_modules/@litertjs /opt/litertjs

FROM python:3.11-slim-bookworm AS build
WORKDIR /src
# Such as micro,ethos-u. Some extras hold other packages back, so they have constraints of their own.
ARG EXTRAS=
COPY pyproject.toml constraints.txt constraints-extras.txt README.md LICENSE ./
COPY api_schemas api_schemas
COPY service service
RUN python3 -m venv /opt/graphopt \
 && /opt/graphopt/bin/pip install -q --no-cache-dir -c "constraints${EXTRAS:+-extras}.txt" ".${EXTRAS:+[$EXTRAS]}"

FROM python:3.11-slim-bookworm
RUN useradd --uid 10001 --create-home graphopt && install -d -o graphopt /data
COPY --from=mesa /opt/mesa /opt/mesa
COPY --from=litertjs /opt/litertjs /opt/litertjs
COPY --from=build /opt/graphopt /opt/graphopt
ENV PATH=/opt/graphopt/bin:$PATH \
    VK_ICD_FILENAMES=/opt/mesa/share/vulkan/icd.d/lavapipe.json \
    LD_LIBRARY_PATH=/opt/mesa/vulkan \
    GRAPHOPT_LITERTJS_DIR=/opt/litertjs \
    GRAPHOPT_DATA_DIR=/data
USER 10001
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --start-period=30s \
    CMD ["python3", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/readyz', timeout=5)"]
CMD ["graphopt", "serve", "--host", "0.0.0.0", "--port", "8000"]
