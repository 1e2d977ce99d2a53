#!/usr/bin/env bash
# Applies the manifests to a real control plane on loopback, and checks where the pods are placed.
# Its nodes exist only as objects, so no container starts.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
scratch=$(mktemp -d)
trap 'jobs -p | xargs -r kill -KILL; wait 2>/dev/null; rm -rf "$scratch"' EXIT
export KUBECONFIG=$scratch/config KUBECACHEDIR=$scratch

start_control_plane() {
  local port=${HONE_API_PORT:-16443} token
  token=$(openssl rand -hex 16)
  echo "$token,check,1,system:masters" >"$scratch/tokens"
  openssl genrsa -out "$scratch/key" 2048 2>/dev/null
  etcd --data-dir "$scratch/etcd" --listen-peer-urls "http://127.0.0.1:$((port + 2))" \
    --{listen,advertise}-client-urls="http://127.0.0.1:$((port + 1))" 2>"$scratch/etcd.log" &
  # The disabled plugin would taint each node until its kubelet reported.
  kube-apiserver --etcd-servers "http://127.0.0.1:$((port + 1))" --cert-dir "$scratch" \
    --{bind,advertise}-address=127.0.0.1 --secure-port "$port" --endpoint-reconciler-type none \
    --token-auth-file "$scratch/tokens" --service-cluster-ip-range 10.0.0.0/24 \
    --service-account-{key,signing-key}-file="$scratch/key" --service-account-issuer check \
    --disable-admission-plugins TaintNodesByCondition 2>"$scratch/server.log" &
  cat >"$KUBECONFIG" <<END
clusters:
  - name: check
    cluster: {server: "https://127.0.0.1:$port", certificate-authority: apiserver.crt}
users: [{name: check, user: {token: "$token"}}]
contexts: [{name: check, context: {cluster: check, user: check, namespace: hone}}]
current-context: check
END
  until kubectl get --raw /readyz &>/dev/null; do
    kill -0 $! || { tail "$scratch/server.log" >&2 && return 1; }
    sleep 1
  done
  local flags=(--kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0)
  kube-scheduler "${flags[@]}" 2>"$scratch/scheduler.log" &
  kube-controller-manager "${flags[@]}" 2>"$scratch/controllers.log" \
    --controllers daemonset,deployment,replicaset,statefulset,serviceaccount &
}

# add_node NAME GPUS
add_node() {
  kubectl create --filename - <<END
apiVersion: v1
kind: Node
metadata: {name: $1, labels: {kubernetes.io/hostname: $1}}
status:
  capacity: {cpu: 64, memory: 64Gi, pods: 20, nvidia.com/gpu: $2}
END
}

# expect APP PLACE...: waits until the app's pods are on just these nodes; <none> is no node.
expect() {
  local found
  for _ in {1..60}; do
    # A kubelet would confirm that the pods which were told to stop have done so.
    kubectl get pods --output jsonpath='{.items[?(@.metadata.deletionTimestamp)].metadata.name}' |
      xargs -r kubectl delete pod --force --ignore-not-found &>/dev/null
    found=$(kubectl get pods --selector "app=hone-$1" --no-headers \
      --output custom-columns=:.spec.nodeName | sort | xargs)
    [[ $found == "${*:2}" ]] && return
    sleep 0.5
  done
  echo "the pods of hone-$1 are on '$found', and should be on '${*:2}'" >&2
  return 1
}

start_control_plane
kubectl create namespace hone

# A node that is labelled first takes only its runner, which waits if it can have no GPU.
add_node cpu-first 0
add_node no-gpu 0
kubectl label node cpu-first hone/runner=cpu
kubectl label node no-gpu hone/runner=cuda
kubectl apply --kustomize kubernetes --validate=strict --warnings-as-errors
expect runner cpu-first
expect gpu-runner '<none>'
expect builder '<none>' '<none>'
expect coordinator '<none>' '<none>'

# The builders leave a node that is labelled after they have started on it.
add_node cpu-later 0
expect builder cpu-later cpu-later
add_node gpu-later 1
kubectl label node cpu-later hone/runner=cpu
expect runner cpu-first cpu-later
expect builder gpu-later gpu-later
add_node plain 0
kubectl taint node gpu-later nvidia.com/gpu:NoSchedule hone/runner:NoSchedule
kubectl label node gpu-later hone/runner=cuda
expect gpu-runner '<none>' gpu-later
expect builder plain plain
