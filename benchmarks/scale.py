"""What a search costs as the cluster grows, and how soon it acts on a refusal. The simulator runs at speed 1."""

from benchmarks.rig import ZONES, Meter, launcher, print_table, simulator, succeed

SECONDS = {"network": 1, "subnet": 1, "template": 1, "group": 1, "refusal": 10, "boot": 15}


def main() -> None:
    rows = []
    for count in (100, 300, 1000):
        with simulator(seconds=SECONDS, zones={ZONES[1]: {"capacity": count}}) as cloud:
            infra = {
                "name_prefix": "big",
                "zones": ZONES[:2],
                "machine_type": "g2-standard-4",
                "node_count": count,
                "network": "default",
            }
            process = launcher(cloud, "up", "bench", "gs://bench", infra)
            meter = Meter(process.pid)
            succeed(process)
            asks = [call for call in cloud.cloud.log if call.method.endswith(".resize") and "size=0" not in call.target]
            searching = [
                call for call in cloud.cloud.log if call.at >= asks[0].at and call.method.startswith("compute.")
            ]
            rate = len(searching) / (searching[-1].at - asks[0].at)
            visible_at = asks[0].at + cloud.cloud.world.scenario.seconds.resize + SECONDS["refusal"]
            rows.append(
                [
                    count,
                    f"{meter.megabytes:.0f} MB",
                    f"{meter.cpu_seconds:.1f} s",
                    len(searching),
                    f"{rate:.1f}",
                    f"{asks[1].at - visible_at:.1f} s",
                ]
            )
    print_table(
        ["VMs", "Launcher's memory", "Its CPU time", "Compute calls", "A second", "From refusal to the next ask"], rows
    )
