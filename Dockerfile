# docker build -t conceptlens . && docker run --rm -p 127.0.0.1:3000:3000 conceptlens
FROM python:3.11-slim

COPY . /source
RUN pip install --no-cache-dir --constraint /source/constraints.txt /source \
    && useradd --create-home --uid 10001 conceptlens

USER 10001
WORKDIR /home/conceptlens
EXPOSE 3000
HEALTHCHECK --start-period=60s CMD ["python", "-c", "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:3000/readyz')"]
ENTRYPOINT ["conceptlens", "serve", "--host", "0.0.0.0"]
