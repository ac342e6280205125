# One image for the operator, the verifiers, the proxy, the inbox and the command line.
# The base needs glibc, a shell, and Python 3.11 or newer as `python3`, with venv.
ARG BASE_IMAGE=docker.io/library/python:3.11-slim

FROM ${BASE_IMAGE} AS build
COPY . /src
RUN python3 -m venv /opt/kubeffect \
 && /opt/kubeffect/bin/pip install --no-cache-dir --no-compile --disable-pip-version-check \
      --constraint /src/constraints.txt '/src[inbox,operator,proxy,verifiers]' \
 && /opt/kubeffect/bin/pip uninstall --yes pip setuptools
# A read-only root keeps no bytecode, so compile it now. Of the huge generated Kubernetes client,
# only the part that an import reaches.
RUN python3 -m compileall -q -j 0 -x /site-packages/kubernetes/ /opt/kubeffect/lib \
 && /opt/kubeffect/bin/python -c 'import kubernetes.config, kubeffect_operator.main'

FROM ${BASE_IMAGE}
LABEL org.opencontainers.image.title="kubeffect" \
      org.opencontainers.image.licenses="Apache-2.0"
# Slim bases ship none for the standard library either.
RUN python3 -m compileall -q -j 0 -x '/(tests?|site-packages)/' \
      "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
# Without these, containerd runs the user in root's group.
RUN echo 'kubeffect:x:65532:65532::/nonexistent:/usr/sbin/nologin' >>/etc/passwd \
 && echo 'kubeffect:x:65532:' >>/etc/group
COPY --from=build /opt/kubeffect /opt/kubeffect
ENV PATH=/opt/kubeffect/bin:$PATH PYTHONUNBUFFERED=1
USER 65532:65532
ENTRYPOINT ["kubeffect"]
CMD ["--help"]
