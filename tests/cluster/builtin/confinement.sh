# shellcheck shell=bash
# The cgroups, mounts and network that keep the cluster apart from its host.

# Prints "MOUNTPOINT FSTYPE OPTIONS OWN_CGROUP" for each mounted hierarchy.
cgroup_hierarchies() {
  local target type options controllers path
  while read -r target type options; do
    while IFS=: read -r _ controllers path; do
      if [[ $type == cgroup2 && -z $controllers ]]; then
        echo "$target $type rw $path"
      elif [[ $type == cgroup && ,$options, == *",$controllers,"* ]]; then
        echo "$target $type $controllers $path"
      fi
    done </proc/self/cgroup
  done < <(findmnt -rn -t cgroup,cgroup2 -o TARGET,FSTYPE,FS-OPTIONS)
}

# Moves this process into a new child of each of its cgroups. The children become
# the roots of the cgroup namespace, so the caller's limits still apply and the
# kubelet cannot see or tune any cgroup but the cluster's.
enter_new_cgroups() {
  local target path parent child file
  cgroup_hierarchies >"$DATA/hierarchies"
  while read -r target _ _ path; do
    parent=$target${path%/} child=$parent/cluster-$$
    mkdir "$child"
    echo "$child" >>"$DATA/cgroups"
    for file in cpuset.cpus cpuset.mems; do # empty in a new v1 cpuset, which then admits nobody
      [[ ! -e $child/$file ]] || cat "$parent/$file" >"$child/$file"
    done
    echo "$BASHPID" >"$child/cgroup.procs"
  done <"$DATA/hierarchies"
}

remove_cgroups() {
  local dir
  [[ -e $DATA/cgroups ]] || return 0
  while read -r dir; do
    [[ ! -d $dir ]] || find "$dir" -depth -type d -delete || return
  done <"$DATA/cgroups"
  rm -f "$DATA/cgroups"
}

set_up_mounts() {
  local target type options setting file
  # First, and with -n, or mount(8) creates /run/mount on the host.
  mount -n -t tmpfs -o mode=755 tmpfs /run
  mount -t proc proc /proc
  # Only net.* belongs to our namespaces, so the rest is made read-only.
  mount --bind /proc/sys/net /proc/sys/net
  mount --rbind /proc/sys /proc/sys
  mount -o remount,bind,ro /proc/sys
  # The kubelet does not start unless it reads these values: show it stand-ins.
  mkdir /run/sysctl
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=${setting%=*}
    echo "${setting#*=}" >"/run/sysctl/${file##*/}"
    mount --bind "/run/sysctl/${file##*/}" "/proc/sys/$file"
  done
  # Mounted anew, sysfs shows our interfaces and cgroupfs starts at our root.
  umount --lazy /sys
  mount -t sysfs -o ro sysfs /sys
  mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
  while read -r target type options _; do
    mkdir -p "$target"
    mount -t "$type" -o "$options" "$type" "$target"
  done <"$DATA/hierarchies"
  # The kubelet, containerd and CNI have paths under these two compiled in.
  mount --bind "$DATA/lib" /var/lib
  mount --bind "$LOG" /var/log
  # For volume mount propagation. unshare made / private, so nothing reaches the host.
  mount --make-rshared /
}

set_up_network() {
  hostname "$NODE"
  ip link set lo up
  # With no fixed MAC a bridge borrows a pod's, and ARP caches go stale when that pod ends.
  ip link add cni0 address 02:00:00:00:00:01 type bridge
  ip address add "$NODE_IP/${POD_CIDR#*/}" dev cni0
  ip link set cni0 up
  # There is no default route, and the node needs some route to a ClusterIP before DNAT.
  ip route add "$SERVICE_CIDR" dev cni0
  # Both are per namespace. The second lets pod-to-pod replies undo a Service's DNAT.
  echo 1 >/proc/sys/net/ipv4/ip_forward
  echo 1 >/proc/sys/net/bridge/bridge-nf-call-iptables
}
