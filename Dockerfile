# The `headwater` command, for a project mounted at /project. See docs/team.md.
FROM python:3.11-slim

# Add ray, quantized or others if you need them.
ARG EXTRAS=sources,storage

COPY . /source/
RUN pip install --no-cache-dir --constraint /source/requirements.lock "/source[${EXTRAS}]" \
    && rm -r /source \
    && install --directory --mode 1777 /cache

# Any user id may run it, so that the project's files belong to whoever mounts them.
ENV HOME=/cache USER=headwater
USER 1000
VOLUME /cache
WORKDIR /project
ENTRYPOINT ["headwater"]
CMD ["status"]
