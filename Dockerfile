FROM python:3.11.13-slim-bookworm AS build
ARG EXTRAS=tracing
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY sagaplan sagaplan
RUN python -m venv /opt/sagaplan \
    && /opt/sagaplan/bin/pip install --no-cache-dir --constraint constraints.txt ".[${EXTRAS}]"

FROM python:3.11.13-slim-bookworm
# Sticky and open like /tmp, so that the image also works under the uid that owns a mounted project.
RUN useradd --uid 10001 --user-group --create-home sagaplan \
    && install -d -m 1777 /var/lib/sagaplan /token \
    && install -d -o sagaplan -g sagaplan /project
COPY --from=build /opt/sagaplan /opt/sagaplan
COPY --chown=sagaplan:sagaplan sagaplan/examples/incident /project
ENV PATH=/opt/sagaplan/bin:$PATH PYTHONUNBUFFERED=1 PYTHONDONTWRITEBYTECODE=1 SAGAPLAN_HOME=/var/lib/sagaplan
USER 10001:10001
WORKDIR /project
EXPOSE 8000
ENTRYPOINT ["sagaplan"]
CMD ["worker"]
