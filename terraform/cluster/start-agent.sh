# shellcheck shell=bash
# First of all, so that the rest of the boot is logged live and the image is pulled while the driver installs.
step "start the node agent"
retry python3 -c '
import base64, os, sys, urllib.request
host = os.environ.get("GCE_METADATA_HOST", "metadata.google.internal")
url = "http://%s/computeMetadata/v1/instance/attributes/launcher-agent" % host
reply = urllib.request.urlopen(urllib.request.Request(url, headers={"Metadata-Flavor": "Google"}), timeout=30)
with open(sys.argv[1], "wb") as agent:
    agent.write(base64.b64decode(reply.read()))
' "$STATE/agent.pyz"
systemd-run --unit=launcher-agent --property=Restart=on-failure --property=RestartSec=5 \
  --property=StandardOutput=journal+console "$(command -v python3)" "$STATE/agent.pyz"
