# shellcheck shell=bash
# GPUDirect-TCPXO, for A3 Mega.

step "load the TCPXO kernel module"
modprobe import-helper
GPU_DEVICES+=("--device=$ROOT/dev/dmabuf_import_helper")

step "expose the NIC apertures"
APERTURES="$ROOT/dev/aperture_devices"
mkdir -p "$APERTURES"
for device in "$ROOT"/sys/bus/pci/devices/*; do
  [[ "$(<"$device/vendor"):$(<"$device/device")" == 0x1ae0:0x0084 ]] || continue
  mkdir -p "$APERTURES/${device##*/}"
  mount --bind "$device" "$APERTURES/${device##*/}"
  chmod a+rw "$device"/resource*
done

step "start the TCPXO receive-datapath manager"
pull "$GPU_RXDM_IMAGE"
start_rxdm "Buffer manager initialization complete" \
  "--volume=$NVIDIA:/usr/local/nvidia" "$GPU_RXDM_IMAGE" --num_hops=2 --num_nics=8

step "install the TCPXO plugin for NCCL"
pull "$GPU_PLUGIN_IMAGE"
docker run --rm --privileged --network=host --cap-add=NET_ADMIN "${GPU_DEVICES[@]}" \
  "--volume=$NVIDIA:/usr/local/nvidia" "--volume=$ROOT/var/lib:/var/lib" "$GPU_PLUGIN_IMAGE" install --install-nccl
allow_exec "$ROOT/var/lib/tcpxo"

PLUGIN=/var/lib/tcpxo/lib64
container_args --privileged --cap-add=NET_ADMIN "--device=$ROOT/dev/dmabuf_import_helper" \
  "--volume=$ROOT/var/lib/tcpxo:/var/lib/tcpxo" "--volume=$APERTURES:/dev/aperture_devices"
library_path "$PLUGIN"
container_env \
  CUDA_VISIBLE_DEVICES=0,1,2,3,4,5,6,7 \
  "NCCL_LIB_DIR=$PLUGIN" \
  NCCL_SOCKET_IFNAME=eth0 \
  NCCL_FASTRAK_CTRL_DEV=eth0 \
  NCCL_FASTRAK_IFNAME=eth1,eth2,eth3,eth4,eth5,eth6,eth7,eth8 \
  NCCL_FASTRAK_LLCM_DEVICE_DIRECTORY=/dev/aperture_devices \
  NCCL_FASTRAK_ENABLE_CONTROL_CHANNEL=0 \
  NCCL_FASTRAK_ENABLE_HOTPATH_LOGGING=0 \
  NCCL_FASTRAK_USE_SNAP=1 \
  NCCL_FASTRAK_USE_LLCM=1 \
  NCCL_FASTRAK_NUM_FLOWS=2 \
  NCCL_FASTRAK_PLUGIN_ACCEPT_TIMEOUT_MS=600000 \
  NCCL_PROTO=Simple,LL128 \
  NCCL_CROSS_NIC=0 \
  NCCL_NVLS_ENABLE=1 \
  NCCL_MIN_NCHANNELS=4 \
  NCCL_NET_GDR_LEVEL=PIX \
  NCCL_P2P_NET_CHUNKSIZE=524288 \
  NCCL_P2P_PCI_CHUNKSIZE=524288 \
  NCCL_P2P_NVL_CHUNKSIZE=1048576 \
  NCCL_BUFFSIZE=8388608 \
  NCCL_NVLSTREE_MAX_CHUNKSIZE=131072 \
  NCCL_TUNER_PLUGIN=libnccl-tuner.so \
  "NCCL_TUNER_CONFIG_PATH=$PLUGIN/a3plus_tuner_config.textproto" \
  "NCCL_SHIMNET_GUEST_CONFIG_CHECKER_CONFIG_FILE=$PLUGIN/a3plus_guest_config.textproto"
adopt_profile "$ROOT$PLUGIN/nccl-env-profile.sh" "NCCL_LIB_DIR=$PLUGIN"
