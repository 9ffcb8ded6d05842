# These bind only where the cluster's network plugin enforces NetworkPolicy.
#
# `network: none`. The server looks for this policy by name.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: swe-pool-no-network
spec:
  podSelector:
    matchLabels:
      swe-pool.network: none
  policyTypes: [Ingress, Egress]
---
# `network: public`, also looked for by name. Add your nodes' and pods' ranges to `except` if they
# are not private, and a rule for a private proxy or package index.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: swe-pool-public
spec:
  podSelector:
    matchLabels:
      swe-pool.network: public
  policyTypes: [Ingress, Egress]
  egress:
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except:
              - 0.0.0.0/8
              - 10.0.0.0/8
              - 100.64.0.0/10
              - 168.63.129.16/32
              - 169.254.0.0/16
              - 172.16.0.0/12
              - 192.0.0.0/24
              - 192.168.0.0/16
              - 224.0.0.0/3
    # The cluster's name servers, and NodeLocal DNSCache at its usual address.
    - to:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: kube-system
        - ipBlock:
            cidr: 169.254.20.10/32
      ports:
        - {protocol: UDP, port: 53}
        - {protocol: TCP, port: 53}
---
# Apart, so that it can be left out: a plugin that knows only IPv4 may choke on it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: swe-pool-public-ipv6
spec:
  podSelector:
    matchLabels:
      swe-pool.network: public
  policyTypes: [Egress]
  egress:
    - to:
        - ipBlock:
            cidr: "::/0"
            except: ["64:ff9b:1::/48", "fc00::/7", "fe80::/9", "ff00::/8"]
---
# Nothing dials a lease, not even another lease: the server reaches it through the API server.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: swe-pool-leases
spec:
  podSelector:
    matchExpressions:
      - key: swe-pool.pool
        operator: Exists
  policyTypes: [Ingress]
