FROM python:3.11-slim AS build
RUN python -m venv /opt/costbook
WORKDIR /source
COPY . .
RUN /opt/costbook/bin/pip install --no-cache-dir --constraint constraints.txt ".[server]"

FROM python:3.11-slim
RUN useradd --uid 10001 --create-home costbook
COPY --from=build /opt/costbook /opt/costbook
ENV PATH=/opt/costbook/bin:$PATH
USER 10001
WORKDIR /home/costbook
# For the gateway. A volume that is mounted here takes this folder's owner.
RUN mkdir -m 700 spool
ENTRYPOINT ["costbook"]
CMD ["--help"]
