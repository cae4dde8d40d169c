"""Models from transformers, with their published weights or with random ones and no network."""

from typing import Any

SMOLLM2 = {
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "tie_word_embeddings": True,
}
MINILM = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6}

# The class, the checkpoint, and how that differs from the class's default configuration.
CHECKPOINTS: dict[str, tuple[str, str | None, dict[str, Any]]] = {
    "gpt2": ("GPT2LMHeadModel", "openai-community/gpt2", {}),
    "smollm2": ("LlamaForCausalLM", "HuggingFaceTB/SmolLM2-135M-Instruct", SMOLLM2),
    "t5": ("T5ForConditionalGeneration", "google-t5/t5-small", {"decoder_start_token_id": 0}),
    "t5-encoder": ("T5EncoderModel", None, {}),
    "whisper": ("WhisperForConditionalGeneration", None, {}),
    "whisper-encoder": ("WhisperModel", None, {}),
    "minilm": ("BertModel", None, MINILM),
    "wav2vec2": ("Wav2Vec2ForCTC", "facebook/wav2vec2-base-960h", {}),
    "dinov2": ("Dinov2Model", "facebook/dinov2-small", {"hidden_size": 384, "num_attention_heads": 6}),
    "detr": (
        "DetrForObjectDetection",
        "facebook/detr-resnet-50",
        {"backbone_config": {"model_type": "resnet", "out_features": ["stage4"]}},
    ),
    # Piper's architecture.
    "vits": ("VitsModel", None, {"noise_scale": 0.0, "noise_scale_duration": 0.0}),
}


def load(name: str, pretrained: bool) -> Any:
    import transformers

    from .random_weights import randomise

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    class_name, repository, settings = CHECKPOINTS[name]
    architecture = getattr(transformers, class_name)
    if pretrained:
        return architecture.from_pretrained(repository, dtype="float32").eval()
    model = randomise(architecture(architecture.config_class(**settings)))
    # T5 leaves the scale of attention to its weights. Without it the softmax would magnify rounding errors.
    for parameter_name, parameter in model.named_parameters():
        if parameter_name.endswith("Attention.q.weight"):
            parameter.data *= model.config.d_kv**-0.5
    return model.encoder if name == "whisper-encoder" else model
