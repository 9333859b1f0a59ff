# shellcheck shell=bash
# Each node's name, folders and addresses.

# Chooses the node that the other functions act on.
# shellcheck disable=SC2034 # the other files read these
use_node() { # NUMBER
  NUMBER=$1
  if is_first_node; then
    NODE=node STATE=$DATA LOG=$CLUSTER_DIR/log
  else
    NODE=node$1 STATE=$DATA/node$1 LOG=$CLUSTER_DIR/log/node$1
  fi
}

is_first_node() { ((NUMBER == 1)); }

by_family() { # FOR_IPV4 FOR_IPV6
  if ((IP_FAMILY == 4)); then echo "$1"; else echo "$2"; fi
}

# A node's address is the first in its pods' range.
node_ip() { by_family "10.244.$(($1 - 1)).1" "fd00:10:244:$(($1 - 1))::1"; }
pod_range() { by_family "10.244.$(($1 - 1)).0/24" "fd00:10:244:$(($1 - 1))::/64"; }
all_pods_range() { by_family 10.244.0.0/16 fd00:10:244::/48; }
service_range() { by_family 10.96.0.0/16 fd00:10:96::/112; }
api_service_ip() { by_family 10.96.0.1 fd00:10:96::1; }
api_url() { by_family "https://$(node_ip 1):6443" "https://[$(node_ip 1)]:6443"; }
