# shellcheck shell=bash
# The cgroups and mounts that keep a node apart from its host and from the other nodes.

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
# kubelet cannot see or tune any cgroup but its node's.
enter_new_cgroups() { # NAME
  local target path parent child file
  cgroup_hierarchies >"$STATE/hierarchies"
  while read -r target _ _ path; do
    parent=$target${path%/} child=$parent/$1
    mkdir "$child"
    echo "$child" >>"$STATE/cgroups"
    for file in cpuset.cpus cpuset.mems; do # empty in a new v1 cpuset, which then admits nobody
      [[ ! -e $child/$file ]] || cat "$parent/$file" >"$child/$file"
    done
    echo "$BASHPID" >"$child/cgroup.procs"
  done <"$STATE/hierarchies"
}

# The other nodes' cgroups are below the first's.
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
  # A copy of the first node's mounts would keep its pods' networks and volumes alive.
  is_first_node || umount -n --lazy /run /var/lib /var/log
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
  done <"$STATE/hierarchies"
  # The kubelet, containerd and CNI have paths under these two compiled in.
  mount --bind "$STATE/lib" /var/lib
  mount --bind "$LOG" /var/log
  # For volume mount propagation. unshare made / private, so nothing reaches the host.
  mount --make-rshared /
}
