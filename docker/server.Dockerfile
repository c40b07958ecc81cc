FROM python:3.12-slim

# Pinned: a newer MLflow needs `mlflow db upgrade` on the database first.
RUN pip install --no-cache-dir "mlflow[auth]==3.19.0" "psycopg2-binary>=2.9"

RUN useradd --create-home server && install -d -o server /data
COPY --chmod=755 start-server.sh /usr/local/bin/
USER server
WORKDIR /home/server
EXPOSE 5000
CMD ["start-server.sh"]
