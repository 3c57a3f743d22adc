# Prometheus rules for a scrape job named conceptlens. See docs/monitoring.md.
groups:
  - name: conceptlens-drift
    rules:
      - record: conceptlens:images:1h
        expr: sum by (model) (increase(conceptlens_batch_size_sum[1h]))
      # The mean activation, in standard deviations of the training images. It is 0 for those.
      - record: conceptlens:concept_shift:1h
        expr: |
          (
            sum by (model, concept) (increase(conceptlens_concept_activation_total{side="above"}[1h]))
            - sum by (model, concept) (increase(conceptlens_concept_activation_total{side="below"}[1h]))
          ) / on (model) group_left () (conceptlens:images:1h > 0)
      # Each bin's share of the images, less its share in training.
      - record: conceptlens:concept_excess:1h
        expr: |
          sum by (model, concept, bin) (increase(conceptlens_concept_images_total[1h]))
            / on (model) group_left () (conceptlens:images:1h > 0)
          - max by (model, concept, bin) (conceptlens_concept_training_share)
      - record: conceptlens:concept_name
        expr: topk by (model, concept) (1, max by (model, concept, name) (conceptlens_concept_info))
      - alert: ConceptShifted
        expr: |
          (
            (conceptlens:concept_shift:1h > 0.75 or conceptlens:concept_shift:1h < -0.75)
            and on (model) conceptlens:images:1h >= 100
          ) * on (model, concept) group_left (name) conceptlens:concept_name
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.model }}: "{{ $labels.name }}" ({{ $labels.concept }}) averages
            {{ printf "%+.1f" $value }} standard deviations from the training images.
      - alert: ConceptSpreadChanged
        expr: |
          (
            conceptlens:concept_excess:1h > 0.25 and on (model) conceptlens:images:1h >= 100
          ) * on (model, concept) group_left (name) conceptlens:concept_name
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.model }}: "{{ $labels.name }}" ({{ $labels.concept }}) is {{ $labels.bin }}
            in {{ humanizePercentage $value }} more of the images than in training.
      - alert: ManyUnfamiliarImages
        expr: |
          sum by (model) (increase(conceptlens_unfamiliar_total[1h]))
            / (conceptlens:images:1h >= 100) > 0.15
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }}: {{ humanizePercentage $value }} of the images are unfamiliar."

  - name: conceptlens-service
    rules:
      - alert: ServiceDown
        expr: up{job="conceptlens"} == 0 or absent(up{job="conceptlens"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "ConceptLens {{ $labels.instance }} can't be scraped."
      - alert: InternalErrors
        # A series starts at 1 with its first error, which `increase` doesn't count.
        expr: |
          count(
            increase(conceptlens_requests_total{status="500"}[10m]) > 0
            or (conceptlens_requests_total{status="500"} > 0 unless conceptlens_requests_total offset 10m)
          ) > 0
        labels: {severity: critical}
        annotations:
          summary: Requests have failed inside the server. Its log has their stacks.
      - alert: Overloaded
        expr: |
          sum(rate(conceptlens_requests_total{status="503"}[5m]))
            / sum(rate(conceptlens_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ humanizePercentage $value }} of the requests are turned away. Add replicas."
      - alert: SlowPredictions
        expr: |
          histogram_quantile(0.99,
            sum by (le) (rate(conceptlens_request_seconds_bucket{route="/predict"}[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The slowest 1% of predictions take over {{ humanizeDuration $value }}."
      - alert: MixedModels
        expr: count by (model) (count by (model, version, provider) (conceptlens_model_info)) > 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Replicas serve {{ $labels.model }} in different versions, or on different devices."
