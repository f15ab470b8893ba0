# shellcheck shell=bash
# GPUDirect-TCPX, for A3 High and A3 Edge.

step "start the TCPX receive-datapath manager"
sysctl -w net.ipv4.tcp_mtu_probing=0 net.core.optmem_max=131072
mkdir -p "$ROOT/run/tcpx"
pull "$GPU_RXDM_IMAGE"
start_rxdm "Rx Rule Manager server(s) started" \
  "--volume=$NVIDIA/lib64:/usr/local/nvidia/lib64" "--volume=$ROOT/run/tcpx:/run/tcpx" \
  --entrypoint=/tcpgpudmarxd/build/app/tcpgpudmarxd "$GPU_RXDM_IMAGE" \
  --gpu_nic_preset a3vm --gpu_shmem_type fd --uds_path /run/tcpx --setup_param "--verbose 128 2 0"

step "install the TCPX plugin for NCCL"
pull "$GPU_PLUGIN_IMAGE"
docker run --rm "--volume=$ROOT/var/lib:/var/lib" "$GPU_PLUGIN_IMAGE" install --install-nccl
allow_exec "$ROOT/var/lib/tcpx"

container_args --userns=host "--volume=$ROOT/var/lib/tcpx/lib64:/usr/local/tcpx/lib64" "--volume=$ROOT/run/tcpx:/run/tcpx"
library_path /usr/local/tcpx/lib64
container_env \
  NCCL_SOCKET_IFNAME=eth0 \
  NCCL_GPUDIRECTTCPX_CTRL_DEV=eth0 \
  NCCL_GPUDIRECTTCPX_SOCKET_IFNAME=eth1,eth2,eth3,eth4 \
  NCCL_GPUDIRECTTCPX_UNIX_CLIENT_PREFIX=/run/tcpx \
  NCCL_GPUDIRECTTCPX_PROGRAM_FLOW_STEERING_WAIT_MICROS=500000 \
  "NCCL_GPUDIRECTTCPX_TX_BINDINGS=eth1:8-21,112-125;eth2:8-21,112-125;eth3:60-73,164-177;eth4:60-73,164-177" \
  "NCCL_GPUDIRECTTCPX_RX_BINDINGS=eth1:22-35,126-139;eth2:22-35,126-139;eth3:74-87,178-191;eth4:74-87,178-191" \
  NCCL_ALGO=Ring,Tree \
  NCCL_PROTO=Simple \
  NCCL_CROSS_NIC=0 \
  NCCL_P2P_PXN_LEVEL=0 \
  NCCL_NET_GDR_LEVEL=PIX \
  NCCL_DYNAMIC_CHUNK_SIZE=524288 \
  NCCL_P2P_NET_CHUNKSIZE=524288 \
  NCCL_P2P_PCI_CHUNKSIZE=524288 \
  NCCL_P2P_NVL_CHUNKSIZE=1048576 \
  NCCL_BUFFSIZE=4194304 \
  NCCL_NSOCKS_PERTHREAD=4 \
  NCCL_SOCKET_NTHREADS=1
