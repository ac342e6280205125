# The operator's image, which verifier Jobs run too.
image:
  # Required. No image is published, so build your own: see docs/guides/install.md.
  repository: ""
  # Empty means the chart's appVersion.
  tag: ""
  # A digest (sha256:...) takes the place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
# For the operator's and the inbox's pods. Verifier pods use those of the ServiceAccount that they run as.
imagePullSecrets: []

# The namespaces to serve, which must exist. The operator gets no rights in others. Empty means all.
namespaces: []
# How many verifier Jobs may run at once.
maxJobs: 20
# How many of those may be in one namespace.
maxJobsPerNamespace: 5
# How many Effects the cluster was sized for (docs/guides/capacity.md). It only sets an alert's threshold.
capacity: 100000
# json or text.
logFormat: json

# The PostgreSQL store, for the namespaces that use it: see docs/guides/postgres.md.
postgres:
  # A Secret in the release's namespace that holds the operator's database URL. Empty means no database.
  secret:
    name: ""
    key: uri
  # A Secret with the server's CA. It is mounted as /etc/kubeffect/database-ca/ca.crt, for `sslrootcert`.
  caSecret:
    name: ""
    key: ca.crt
  # The namespaces whose records are in the database. The cluster refuses every claim in them.
  namespaces: []
  # How many rows of one namespace are shown in the cluster.
  maxMirrors: 5000
  # For how long calls go on after the operator last confirmed the database's copy of the policies.
  policyCopyLasts: 1h

# Every replica is active. There is no leader to wait for.
replicas: 2
# With two replicas or more, a drain takes one at a time.
podDisruptionBudget:
  enabled: true
resources:
  requests: {cpu: 50m, memory: 128Mi}
  limits: {memory: 512Mi}
podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
# Empty spreads the replicas over nodes, where there is more than one.
topologySpreadConstraints: []
# No user is fixed: the image has one, and a platform such as OpenShift may assign another.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}

# The pods of verifier Jobs, in every namespace. Set a default to null to remove it.
verifier:
  # A `pod` verifier's own `resources` replace these, one resource at a time.
  resources:
    requests: {cpu: 50m, memory: 96Mi}
    limits: {cpu: "1", memory: 512Mi}
  podLabels:
    # An Istio sidecar would start after the check has tried to connect, and would never end.
    sidecar.istio.io/inject: "false"
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []
  # runAsNonRoot is always set.
  podSecurityContext: {}

# The web page for people who have no kubectl: see docs/guides/inbox.md.
inbox:
  enabled: false
  # Required. The address that people open, such as https://inbox.example.com.
  url: ""
  oidc:
    # Both are required. The client's redirect URI is `url` with /auth/callback.
    issuer: ""
    clientId: ""
    # Secrets in the release's namespace. Restart the inbox after you change what one holds.
    # The client's secret. Empty means a public client.
    clientSecret:
      name: ""
      key: clientSecret
    # The issuer's CA, if it is not a public one.
    caSecret:
      name: ""
      key: ca.crt
    # Besides openid.
    scopes: [email, profile]
  # Off, each person's ID token is passed on, and the API server must trust its issuer.
  # On, the inbox may impersonate these users and groups, with ALL of their rights in the cluster.
  impersonate:
    enabled: false
    # As the cluster knows them, with any prefix.
    users: []
    groups: []
    usernameClaim: email
    usernamePrefix: ""
    groupsClaim: groups
    groupsPrefix: ""
  # The namespaces to show. Empty means those of `namespaces` above.
  namespaces: []
  # The URL of a database role with the job `viewer`. Empty shows only the mirrors of rows.
  databaseSecret:
    name: ""
    key: uri
  # For the host of `url`. It must let uploads of 33 MiB through.
  ingress:
    enabled: false
    className: ""
    annotations: {}
    # Empty if the controller has the certificate already.
    tlsSecretName: ""
  # With networkPolicy.enabled below, which also gives the API server's and the database's addresses.
  networkPolicy:
    # Required then. Peers, as in a NetworkPolicy's `from`, such as your ingress controller.
    from: []
    # The issuer's peers and ports. No peer means any.
    issuerTo: []
    issuerPorts: [443]
  # "[::]" where pods have IPv6 addresses.
  listenAddress: 0.0.0.0
  # The limit has room for 10,000 doubts, and for files that decide them.
  resources:
    requests: {cpu: 50m, memory: 192Mi}
    limits: {memory: 1Gi}
  podLabels: {}
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}

# Needs the Prometheus Operator. `labels` are those by which your Prometheus selects it.
serviceMonitor:
  enabled: false
  labels: {}
  interval: 30s

# The alerts of docs/guides/runbook.md. Needs the Prometheus Operator.
prometheusRule:
  enabled: false
  labels: {}
  # Where your on-call people read that page. Each alert adds its own section's anchor.
  runbookUrl: docs/guides/runbook.md
  # How long an Effect may need attention before it alerts. A conflict does not wait for this.
  overdueSeconds: 900
  # Ready work that nobody has acknowledged. Turn it off if no application calls `ledger.ready()`.
  readyWork:
    enabled: true
    overdueSeconds: 900
    # A regular expression for whole names of actions to leave out, such as 'mail\..*|sms\.send'.
    ignoreActions: ""

# A ConfigMap for Grafana's dashboard sidecar.
grafanaDashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}
  annotations: {}

# Lets the operator reach only DNS, the API server and its database, and be reached only for its metrics.
networkPolicy:
  enabled: false
  # Peers, as in a NetworkPolicy's `from`, that may read the metrics. Empty means none.
  metricsFrom: []
  # The API server's own addresses and ports, not its Service's. No address means any.
  apiServerCidrs: []
  apiServerPorts: [443, 6443]
  # With postgres.secret: the database's peers, as in a NetworkPolicy's `to`. Empty means any.
  databaseTo: []
  databasePorts: [5432]

# Gives service accounts' requests for kubeffect's kinds their own share of the API server, so that
# other busy clients cannot delay a claim or a renewal.
flowSchema:
  enabled: false
  shares: 30
