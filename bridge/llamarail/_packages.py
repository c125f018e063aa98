"""Says how to get a package that an install with `--no-deps`, or with no extras, left out."""

from collections.abc import Iterator
from contextlib import contextmanager

# For each module, the packages that its feature needs.
_PACKAGES = {
    module: packages
    for modules, packages in (
        ("httpx pydantic pydantic_core tqdm", "httpx pydantic tqdm"),
        ("interegular", "interegular"),
        ("chardet", "chardet"),
        ("openpyxl", "openpyxl"),
        ("huggingface_hub", "huggingface-hub"),
        ("babel regex", "babel regex"),
        ("typing_extensions", "typing-extensions"),
        ("numpy jinja2", "numpy jinja2"),
        ("jsonschema referencing", "jsonschema"),
        ("llama_cpp", "llama-cpp-python numba"),
        ("pypdfium2 docx", "pypdfium2 python-docx"),
        ("PIL", "pillow"),
        ("lark", "lark"),
        ("joblib", "joblib"),
        ("sklearn scipy", "scikit-learn"),
        ("starlette uvicorn anyio", "starlette uvicorn jsonschema"),
    )
    for module in modules.split()
}


@contextmanager
def naming_missing_packages() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if (packages := _PACKAGES.get(error.name or "")) is None:
            raise
        message = f"{error.name} is not installed; run: pip install {packages}"
        raise ModuleNotFoundError(message, name=error.name) from None
