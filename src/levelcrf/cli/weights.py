"""`levelcrf weights`."""

from typer import echo


def weights() -> None:
    """Download the pretrained weights that training uses, and print their folder.

    For a machine with no network, copy that folder and name it in LEVELCRF_WEIGHTS.
    """
    from levelcrf.cli.terminal import progress_bar
    from levelcrf.samples.weights import encoder_weights, weights_folder

    with progress_bar() as progress:
        encoder_weights(progress)
    echo(weights_folder())
