# See docs/deploying.md. The image, the secret and the two claims are yours to make.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: conceptlens
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app: conceptlens}
  template:
    metadata:
      labels: {app: conceptlens}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 90
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: conceptlens
          image: conceptlens  # as docs/deploying.md builds it; put your registry before it
          args: [/models/2026-01/my-model, --workers, "2"]
          env:
            - {name: CONCEPTLENS_API_KEY_FILE, value: /keys/keys.txt}
            - {name: CONCEPTLENS_ANNOTATIONS, value: /names}
            - {name: CONCEPTLENS_STATE, value: /names/state}
          ports:
            - {name: http, containerPort: 3000}
          resources:
            requests: {cpu: "2", memory: 1Gi}
            limits: {cpu: "2", memory: 6Gi} # with the CUDA image, add nvidia.com/gpu: 1
          startupProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 5
            failureThreshold: 6 # long enough for a killed worker to come back
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]} # until the Service has stopped sending requests
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: names, mountPath: /names}
            - {name: keys, mountPath: /keys, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: models, persistentVolumeClaim: {claimName: conceptlens-models}}
        - {name: names, persistentVolumeClaim: {claimName: conceptlens-names}}
        - {name: keys, secret: {secretName: conceptlens-keys}}
        - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 64Mi}}
---
apiVersion: v1
kind: Service
metadata:
  name: conceptlens
spec:
  selector: {app: conceptlens}
  ports:
    - {name: http, port: 80, targetPort: http}
