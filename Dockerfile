# The server for a team. docs/deployment.md says how to run it, and what was tested.
FROM python:3.11-slim

RUN apt-get update \
    && apt-get install --yes --no-install-recommends git openssh-client \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY counterfoil counterfoil
RUN pip install --no-cache-dir --constraint constraints.txt '.[postgres,s3,otel]'

RUN useradd --create-home --uid 10001 counterfoil \
    && install --directory --owner counterfoil --mode 700 /state
USER 10001
WORKDIR /home/counterfoil
ENV COUNTERFOIL_STATE=/state COUNTERFOIL_CONFIG=/config/config.toml
VOLUME /state
EXPOSE 8000

# A hung database can keep /healthz silent for 45 s.
HEALTHCHECK --timeout=60s CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1:8000'); c.request('GET', '/healthz'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["counterfoil"]
CMD ["serve", "--http", "0.0.0.0:8000"]
