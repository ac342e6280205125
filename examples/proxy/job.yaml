# main.js ends when no order is open. For a program that runs on, put this pod into a Deployment,
# without `restartPolicy: OnFailure`.
apiVersion: batch/v1
kind: Job
metadata:
  name: billing
spec:
  template:
    spec:
      serviceAccountName: billing
      restartPolicy: OnFailure
      # The program stops first. The proxy then needs its --grace, and a few seconds to report.
      terminationGracePeriodSeconds: 90
      securityContext:
        # Your image needs a numeric USER, unless the platform assigns one.
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - {name: proxy, configMap: {name: stripe-proxy}}
        - {name: kubeffect, emptyDir: {}}
        - {name: orders, persistentVolumeClaim: {claimName: orders}}
      initContainers:
        # The command line, with which the program lists and acknowledges ready work.
        - name: bundle
          image: registry.example.com/kubeffect:0.1.0
          args: [bundle, /kubeffect]
          volumeMounts:
            - {name: kubeffect, mountPath: /kubeffect}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
        - name: proxy
          image: registry.example.com/kubeffect:0.1.0
          restartPolicy: Always
          # The grace is longer than the 60 seconds that the proxy waits for a reply.
          args: [proxy, --config=/etc/proxy/proxy.yaml, --listen=8080, --grace=65s]
          # The kubelet's own probes go to the pod's address, and the proxy listens on loopback.
          startupProbe:
            exec:
              command: [python3, -Sc, "import socket; socket.create_connection(('127.0.0.1', 8080))"]
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 120
          resources:
            requests: {cpu: 50m, memory: 150Mi}
          volumeMounts:
            - {name: proxy, mountPath: /etc/proxy, readOnly: true}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      containers:
        - name: main
          image: registry.example.com/billing:1
          command: [node, main.js, /orders/orders.json]
          env:
            - {name: STRIPE_URL, value: "http://127.0.0.1:8080"}
            - {name: STRIPE_KEY, valueFrom: {secretKeyRef: {name: stripe, key: key}}}
            - {name: KUBEFFECT_PROGRAM, value: /kubeffect/kubeffect}
          volumeMounts:
            - {name: kubeffect, mountPath: /kubeffect, readOnly: true}
            - {name: orders, mountPath: /orders}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
