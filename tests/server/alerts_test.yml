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
