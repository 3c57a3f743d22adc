# Prometheus rules for a scrape job named conceptlens. See docs/serving.md.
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

  # The last day against the two weeks before it. A server's images count as one station.
  - name: conceptlens-stations
    interval: 10m
    rules:
      - record: conceptlens:station_images:1d
        expr: |
          sum by (model, station) (increase(conceptlens_station_images_total[1d]))
          or sum by (model) (increase(conceptlens_batch_size_sum[1d]))
      - record: conceptlens:station_images:before
        expr: |
          sum by (model, station) (increase(conceptlens_station_images_total[14d] offset 1d))
          or sum by (model) (increase(conceptlens_batch_size_sum[14d] offset 1d))
      - record: conceptlens:findings:1d
        expr: |
          sum by (model, station, label) (increase(conceptlens_station_predictions_total[1d]))
          or sum by (model, label) (increase(conceptlens_predictions_total[1d]))
      - record: conceptlens:findings:expected
        expr: |
          (
            sum by (model, station, label) (increase(conceptlens_station_predictions_total[14d] offset 1d))
            or sum by (model, label) (increase(conceptlens_predictions_total[14d] offset 1d))
          ) * on (model, station) group_left ()
            (conceptlens:station_images:1d / (conceptlens:station_images:before >= 300))
      - alert: RateOfFindingChanged
        # By half or more, and by over four standard deviations of a count.
        expr: |
          (conceptlens:findings:1d / clamp_min(conceptlens:findings:expected, 1) > 1.5
            or conceptlens:findings:1d / clamp_min(conceptlens:findings:expected, 1) < 0.5)
          and abs(conceptlens:findings:1d - conceptlens:findings:expected)
            > 4 * sqrt(conceptlens:findings:expected + 1)
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.model }}{{ with $labels.station }}, station {{ . }}{{ end }}:
            {{ $labels.label }} is called {{ printf "%.1f" $value }} times as often as before.
      - alert: StationUnfamiliar
        expr: |
          sum by (model, station) (increase(conceptlens_station_unfamiliar_total[1d]))
            / (conceptlens:station_images:1d >= 30) > 0.15
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.model }}, station {{ $labels.station }}:
            {{ humanizePercentage $value }} of the images are unfamiliar.
      - alert: StationDrifted
        expr: |
          (
            sum by (model, station, concept, bin) (increase(conceptlens_station_concept_images_total[1d]))
              / on (model, station) group_left () (conceptlens:station_images:1d >= 50)
            - sum by (model, station, concept, bin) (increase(conceptlens_station_concept_images_total[14d] offset 1d))
              / on (model, station) group_left () (conceptlens:station_images:before >= 300)
            > 0.25
          ) * on (model, concept) group_left (name) conceptlens:concept_name
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.model }}, station {{ $labels.station }}: "{{ $labels.name }}" is
            {{ $labels.bin }} in {{ humanizePercentage $value }} more of the images than before.

  - name: conceptlens-listener
    rules:
      - alert: Backlog
        expr: conceptlens_backlog_age_seconds > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "An image has waited {{ humanizeDuration $value }} to be scored."
      - alert: OutboxStuck
        expr: conceptlens_outbox_age_seconds > 900
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A result has waited {{ humanizeDuration $value }} for the PACS."
      - alert: SlowResults
        expr: |
          histogram_quantile(0.95, sum by (le) (rate(conceptlens_time_to_result_seconds_bucket[30m]))) > 300
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The slowest 5% of studies take over five minutes to get their result.
      - alert: ImagesTurnedAway
        expr: sum by (outcome) (increase(conceptlens_arrivals_total{outcome!="accepted"}[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "Images were turned away: {{ $labels.outcome }}."
      - alert: FilesFailed
        expr: |
          sum(increase(conceptlens_files_total{outcome="failed"}[1h]))
            + sum(increase(conceptlens_results_total{outcome="unwritable"}[1h])) > 0
            or sum(conceptlens_failed_reports) > 0
        labels: {severity: warning}
        annotations:
          summary: Accepted images got no result. The worklist and `conceptlens cases show` say why.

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
        expr: count by (model) (count by (model, version, provider) (conceptlens_model_info == 1)) > 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Replicas serve {{ $labels.model }} in different versions, or on different devices."
