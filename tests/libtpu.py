"""A gRPC server that speaks libtpu's metrics protocol, on loopback."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import grpc
from tpu_info.proto import tpu_metric_service_pb2 as messages
from tpu_info.proto import tpu_metric_service_pb2_grpc as service


@contextlib.contextmanager
def metrics_server(cores, chips):
    gauges = {
        "tpu.runtime.hbm.memory.total.bytes": [{"as_int": 8 * 2**30}] * cores,
        "tpu.runtime.hbm.memory.usage.bytes": [{"as_int": (core + 1) * 2**28} for core in range(cores)],
        "tpu.runtime.tensorcore.dutycycle.percent": [{"as_double": 10.0 * (chip + 1)} for chip in range(chips)],
    }

    class Metrics(service.RuntimeMetricServiceServicer):
        def GetRuntimeMetric(self, request, context):
            values = [
                {"attribute": {"key": "device-id", "value": {"int_attr": n}}, "gauge": gauge}
                for n, gauge in enumerate(gauges[request.metric_name])
            ]
            return messages.MetricResponse(metric={"name": request.metric_name, "metrics": values[::-1]})

    server = grpc.server(ThreadPoolExecutor(2))
    service.add_RuntimeMetricServiceServicer_to_server(Metrics(), server)
    port = server.add_secure_port("localhost:0", grpc.local_server_credentials())
    server.start()
    try:
        yield port, lambda: server.stop(0).wait()
    finally:
        server.stop(0)
