rule_files: [../../deploy/alerts.yml]
evaluation_interval: 1m
tests:
  - name: drift names the concept that moved, and no other
    interval: 1m
    input_series:
      - {series: 'conceptlens_batch_size_sum{model="m"}', values: 0+10x90}
      - {series: 'conceptlens_batch_size_sum{model="few"}', values: 0+1x90}
      - {series: 'conceptlens_unfamiliar_total{model="m"}', values: 0+2x90}
      - {series: 'conceptlens_unfamiliar_total{model="few"}', values: 0+1x90}
      - {series: 'conceptlens_concept_info{model="m",concept="c0",name="haze"}', values: 1x90}
      - {series: 'conceptlens_concept_info{model="m",concept="c1",name="size"}', values: 1x90}
      - {series: 'conceptlens_concept_activation_total{model="m",concept="c0",side="above"}', values: 0+1x90}
      - {series: 'conceptlens_concept_activation_total{model="m",concept="c0",side="below"}', values: 0+13x90}
      - {series: 'conceptlens_concept_activation_total{model="m",concept="c1",side="above"}', values: 0+9x90}
      - {series: 'conceptlens_concept_activation_total{model="m",concept="c1",side="below"}', values: 0+8x90}
      - {series: 'conceptlens_concept_images_total{model="m",concept="c1",bin="high"}', values: 0+4x90}
      - {series: 'conceptlens_concept_images_total{model="m",concept="c1",bin="usual"}', values: 0+6x90}
      - {series: 'conceptlens_concept_training_share{model="m",concept="c1",bin="high"}', values: 0.01x90}
      - {series: 'conceptlens_concept_training_share{model="m",concept="c1",bin="usual"}', values: 0.98x90}
    alert_rule_test:
      - {eval_time: 10m, alertname: ConceptShifted}
      - eval_time: 80m
        alertname: ConceptShifted
        exp_alerts:
          - exp_labels: {severity: warning, model: m, concept: c0, name: haze}
            exp_annotations:
              summary: 'm: "haze" (c0) averages -1.2 standard deviations from the training images.'
      - eval_time: 80m
        alertname: ConceptSpreadChanged
        exp_alerts:
          - exp_labels: {severity: warning, model: m, concept: c1, name: size, bin: high}
            exp_annotations: {summary: 'm: "size" (c1) is high in 39% more of the images than in training.'}
      - eval_time: 80m
        alertname: ManyUnfamiliarImages
        exp_alerts:
          - exp_labels: {severity: warning, model: m}
            exp_annotations: {summary: "m: 20% of the images are unfamiliar."}
  - name: a station that calls a finding twice as often, beside one that stays the same
    interval: 5m
    input_series:
      - {series: 'conceptlens_station_images_total{model="m",station="a"}', values: 0+2x870}
      - {series: 'conceptlens_station_images_total{model="m",station="b"}', values: 0+2x870}
      - {series: 'conceptlens_station_predictions_total{model="m",station="a",label="air"}', values: 0+0.1x576 57.8+0.2x293}
      - {series: 'conceptlens_station_predictions_total{model="m",station="b",label="air"}', values: 0+0.1x870}
      - {series: 'conceptlens_station_unfamiliar_total{model="m",station="a"}', values: 0+0.02x870}
      - {series: 'conceptlens_station_unfamiliar_total{model="m",station="b"}', values: 0+1x870}
      - {series: 'conceptlens_station_concept_images_total{model="m",station="a",concept="c0",bin="present"}', values: 0+0.2x576 116.4+1.2x293}
      - {series: 'conceptlens_station_concept_images_total{model="m",station="b",concept="c0",bin="present"}', values: 0+1.2x870}
      - {series: 'conceptlens_concept_info{model="m",concept="c0",name="haze"}', values: 1x870}
    alert_rule_test:
      - {eval_time: 47h, alertname: RateOfFindingChanged}
      - eval_time: 72h
        alertname: RateOfFindingChanged
        exp_alerts:
          - exp_labels: {severity: warning, model: m, station: a, label: air}
            exp_annotations: {summary: "m, station a: air is called 2.0 times as often as before."}
      - eval_time: 72h
        alertname: StationUnfamiliar
        exp_alerts:
          - exp_labels: {severity: warning, model: m, station: b}
            exp_annotations: {summary: "m, station b: 50% of the images are unfamiliar."}
      - eval_time: 72h
        alertname: StationDrifted
        exp_alerts:
          - exp_labels: {severity: warning, model: m, station: a, concept: c0, bin: present, name: haze}
            exp_annotations: {summary: 'm, station a: "haze" is present in 50% more of the images than before.'}
  - name: a listener in trouble
    interval: 1m
    input_series:
      - {series: conceptlens_backlog_age_seconds, values: 0+60x60}
      - {series: conceptlens_outbox_age_seconds, values: 0+60x60}
      - {series: 'conceptlens_time_to_result_seconds_bucket{le="300"}', values: 0+1x60}
      - {series: 'conceptlens_time_to_result_seconds_bucket{le="900"}', values: 0+5x60}
      - {series: 'conceptlens_time_to_result_seconds_bucket{le="+Inf"}', values: 0+5x60}
      - {series: 'conceptlens_arrivals_total{outcome="accepted"}', values: 0+5x60}
      - {series: 'conceptlens_arrivals_total{outcome="out_of_resources"}', values: 0x20 1x40}
      - {series: 'conceptlens_files_total{outcome="failed"}', values: 0x20 1x40}
      - {series: 'conceptlens_results_total{outcome="unwritable"}', values: 0x60}
    alert_rule_test:
      - {eval_time: 10m, alertname: Backlog}
      - {eval_time: 10m, alertname: ImagesTurnedAway}
      - {eval_time: 10m, alertname: FilesFailed}
      - eval_time: 30m
        alertname: Backlog
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: An image has waited 30m 0s to be scored.}
      - eval_time: 30m
        alertname: OutboxStuck
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: A result has waited 30m 0s for the PACS.}
      - eval_time: 30m
        alertname: SlowResults
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: The slowest 5% of studies take over five minutes to get their result.}
      - eval_time: 30m
        alertname: ImagesTurnedAway
        exp_alerts:
          - exp_labels: {severity: critical, outcome: out_of_resources}
            exp_annotations: {summary: "Images were turned away: out_of_resources."}
      - eval_time: 30m
        alertname: FilesFailed
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Accepted images got no result. The worklist and `conceptlens cases show` say why."}
  - name: a service in trouble
    interval: 1m
    input_series:
      - {series: 'up{job="conceptlens",instance="a"}', values: 1x10 0x30}
      - {series: 'conceptlens_requests_total{status="200"}', values: 0+90x40}
      - {series: 'conceptlens_requests_total{status="503"}', values: 0x10 0+10x30}
      - {series: 'conceptlens_requests_total{status="500"}', values: _x11 1x30}
      - {series: 'conceptlens_request_seconds_bucket{route="/predict",le="1"}', values: 0x40}
      - {series: 'conceptlens_request_seconds_bucket{route="/predict",le="2.5"}', values: 0x40}
      - {series: 'conceptlens_request_seconds_bucket{route="/predict",le="+Inf"}', values: 0x10 0+9x30}
      - {series: 'conceptlens_model_info{model="m",version="1",provider="p"}', values: 1x40}
      - {series: 'conceptlens_model_info{model="m",version="2",provider="p"}', values: 1x40}
    alert_rule_test:
      - {eval_time: 9m, alertname: ServiceDown}
      - {eval_time: 9m, alertname: InternalErrors}
      - {eval_time: 9m, alertname: Overloaded}
      - {eval_time: 9m, alertname: MixedModels}
      - eval_time: 15m
        alertname: InternalErrors
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: Requests have failed inside the server. Its log has their stacks.}
      - eval_time: 35m
        alertname: ServiceDown
        exp_alerts:
          - exp_labels: {severity: critical, job: conceptlens, instance: a}
            exp_annotations: {summary: "ConceptLens a can't be scraped."}
      - eval_time: 35m
        alertname: Overloaded
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: 10% of the requests are turned away. Add replicas.}
      - eval_time: 35m
        alertname: SlowPredictions
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: The slowest 1% of predictions take over 2.5s.}
      - eval_time: 35m
        alertname: MixedModels
        exp_alerts:
          - exp_labels: {severity: warning, model: m}
            exp_annotations: {summary: "Replicas serve m in different versions, or on different devices."}
