# shellcheck shell=bash
# The network. On each node, the bridge cni0 joins its pods.
# On the first node, the bridge lan0 joins the other nodes, and all their traffic is routed there.

set_up_network() {
  local range
  range=$(pod_range "$NUMBER")
  hostname "$NODE"
  ip link set lo up
  # These are per namespace. The bridge's let pod-to-pod replies undo a Service's DNAT.
  if ((IP_FAMILY == 4)); then
    echo 1 >/proc/sys/net/ipv4/ip_forward
    echo 1 >/proc/sys/net/bridge/bridge-nf-call-iptables
  else
    echo 1 >/proc/sys/net/ipv6/conf/all/forwarding
    echo 1 >/proc/sys/net/bridge/bridge-nf-call-ip6tables
    # An address cannot be bound while it is being checked for duplicates.
    echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad
  fi
  # With no fixed MAC a bridge borrows a pod's, and ARP caches go stale when that pod ends.
  ip link add cni0 address 02:00:00:00:00:01 type bridge
  ip address add "$(node_ip "$NUMBER")/${range#*/}" dev cni0
  ip link set cni0 up
  # There is no default route, and the node needs some route to a ClusterIP before DNAT.
  ip route add "$(service_range)" dev cni0
  if ! is_first_node; then
    ip link set lan0 up
    add_route "$(all_pods_range)" 1
  fi
}

lan_mac() { echo "02:00:00:00:01:0$1"; }

# The neighbour entry is permanent, so that a lost node causes silence, not "no route to host".
add_route() { # RANGE NUMBER_OF_NEXT_NODE
  local next
  next=$(node_ip "$2")
  ip neighbour add "$next" lladdr "$(lan_mac "$2")" dev lan0 nud permanent
  ip route add "$next" dev lan0
  ip route add "$1" via "$next" dev lan0
}

# The rest runs on the first node.

create_lan() {
  ip link add lan0 address "$(lan_mac 1)" type bridge
  ip link set lan0 up
  # A redirect would send packets straight to another node, for which there is no route.
  echo 0 | tee /proc/sys/net/ipv4/conf/{all,lan0}/send_redirects >/dev/null
}

# Makes a network namespace and a port of lan0, both named after the node.
add_to_lan() {
  ip netns add "$NODE"
  ip link add "$NODE" type veth peer name lan0 address "$(lan_mac "$NUMBER")" netns "$NODE"
  ip link set "$NODE" master lan0 up
  add_route "$(pod_range "$NUMBER")" "$NUMBER"
}
