# Makes these transforms known to Beam YAML. Include it under `providers`.
- type: python
  config: {}
  transforms:
    TimeBatch: beam_dataflow.transforms.yaml_provider.time_batch
    CountBatch: beam_dataflow.transforms.yaml_provider.count_batch
    DetectVoice: beam_dataflow.transforms.yaml_provider.detect_voice
    Collect: beam_dataflow.transforms.yaml_provider.collect
