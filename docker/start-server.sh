#!/bin/sh
# Starts the team server: MLflow with login, on PostgreSQL, serving the artifacts itself.
# The database is named by PGHOST, PGPORT, PGDATABASE, PGUSER and PGPASSWORD. No password is
# put in a URL, so none needs escaping and none shows in the process list.
set -eu

fail() {
    echo "Error: $1" >&2
    exit 2
}

[ -n "${PGPASSWORD:-}" ] || fail "PGPASSWORD is not set. Give the database's password."
password=${MLFLOW_AUTH_ADMIN_PASSWORD:-}
[ "${#password}" -ge 12 ] || fail "MLFLOW_AUTH_ADMIN_PASSWORD needs at least 12 characters."

data=${SERVER_DATA:-/data}
database=postgresql+psycopg2://
permission=${SERVER_PERMISSION:-EDIT}
case $permission in
    MANAGE | EDIT | READ | NO_PERMISSIONS) ;;
    *) fail "SERVER_PERMISSION is $permission. Use MANAGE, EDIT, READ or NO_PERMISSIONS." ;;
esac

# MLflow refuses a Host or an Origin that it wasn't told about, on any port.
hosts="localhost,localhost:*,127.0.0.1,127.0.0.1:*,mlflow,mlflow:*"
origins="http://localhost:*"
set -f
for name in $(echo "${SERVER_NAMES:-}" | tr ',' ' '); do
    case $name in
        *[!A-Za-z0-9._-]*) fail "SERVER_NAMES holds $name. Give bare host names or addresses, such as lab.example.org." ;;
    esac
    hosts="$hosts,$name,$name:*"
    origins="$origins,http://$name,http://$name:*,https://$name,https://$name:*"
done

# PostgreSQL may still be starting, but a refused login won't get better.
python - <<'PYTHON' || exit 2
import sys, time, psycopg2

for attempt in range(30):
    try:
        psycopg2.connect(connect_timeout=5).close()
        break
    except psycopg2.OperationalError as error:
        refused = "authentication failed" in str(error) or "does not exist" in str(error)
        if refused or attempt == 29:
            sys.exit(f"Error: PostgreSQL: {str(error).strip()}. Check PGHOST, PGDATABASE, PGUSER and PGPASSWORD.")
        time.sleep(1)
PYTHON

umask 077
mkdir -p "$data/artifacts"
[ -s "$data/secret-key" ] || python -c "import secrets; print(secrets.token_hex(32))" > "$data/secret-key"

# Without the cache every request hashes the password again.
cat > "$data/auth.ini" <<INI
[mlflow]
database_uri = $database
default_permission = $permission
admin_username = admin
auth_cache_ttl_seconds = 60
INI

MLFLOW_FLASK_SERVER_SECRET_KEY=$(cat "$data/secret-key")
export MLFLOW_FLASK_SERVER_SECRET_KEY
export MLFLOW_AUTH_CONFIG_PATH="$data/auth.ini"
export MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI="" MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false

exec mlflow server \
    --app-name basic-auth \
    --backend-store-uri "$database" \
    --artifacts-destination "$data/artifacts" \
    --host "${SERVER_HOST:-127.0.0.1}" \
    --port "${SERVER_PORT:-5000}" \
    --workers "${SERVER_WORKERS:-4}" \
    --allowed-hosts "$hosts" \
    --cors-allowed-origins "$origins"
