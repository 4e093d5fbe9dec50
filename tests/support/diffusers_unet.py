"""Diffusers' UNet2DModel with the architecture and the weights of one of ours."""

from diffusers import DDIMScheduler, UNet2DModel

from tcd_fast.model.unet import Block


def as_diffusers(unet, config):
    """Call it with `class_labels=unet.condition(treatment)`."""
    peer = UNet2DModel(
        in_channels=unet.stem.in_channels,
        out_channels=unet.head.out_channels,
        block_out_channels=config.widths,
        down_block_types=("DownBlock2D",) * len(config.widths),
        up_block_types=("UpBlock2D",) * len(config.widths),
        layers_per_block=config.blocks,
        norm_num_groups=config.groups,
        resnet_time_scale_shift="scale_shift",
        class_embed_type="identity",
        add_attention=False,
    )
    layers = []
    for level in peer.down_blocks:
        layers += [*level.resnets, *(sampler.conv for sampler in level.downsamplers or [])]
    layers += peer.mid_block.resnets
    for level in peer.up_blocks:
        layers += [*level.resnets, *(sampler.conv for sampler in level.upsamplers or [])]

    pairs = [
        (peer.conv_in, unet.stem),
        (peer.conv_norm_out, unet.norm),
        (peer.conv_out, unet.head),
        (peer.time_embedding.linear_1, unet.time[0]),
        (peer.time_embedding.linear_2, unet.time[2]),
    ]
    weights = iter(unet.modulation.weight.split(unet.modulation_sizes))
    biases = iter(unet.modulation.bias.split(unet.modulation_sizes))
    for theirs, ours in zip(layers, [*unet.down, *unet.middle, *unet.up], strict=True):
        if not isinstance(ours, Block):
            pairs.append((theirs, ours))
            continue
        names = ("norm1", "conv1", "norm2", "conv2")
        pairs += [(getattr(theirs, name), getattr(ours, name)) for name in names]
        if ours.shortcut is not None:
            pairs.append((theirs.conv_shortcut, ours.shortcut))
        theirs.time_emb_proj.load_state_dict({"weight": next(weights), "bias": next(biases)})
    for theirs, ours in pairs:
        theirs.load_state_dict(ours.state_dict())
    return peer.eval()


def ddim_scheduler():
    return DDIMScheduler(
        beta_schedule="squaredcos_cap_v2",
        prediction_type="v_prediction",
        rescale_betas_zero_snr=True,
        timestep_spacing="trailing",
        clip_sample=False,
    )
