"""A machine's metadata attributes."""

from pathlib import Path

import yaml


class Attributes(dict[str, str]):
    """Attribute name to text. The methods return changed copies."""

    @classmethod
    def from_folder(cls, folder: Path) -> "Attributes":
        return cls({path.name: path.read_text() for path in folder.iterdir()})

    @property
    def env(self) -> dict[str, str]:
        """The keys of kube-env."""
        return yaml.load(self.get("kube-env", ""), yaml.CBaseLoader) or {}

    def with_env(self, **changes: str | None) -> "Attributes":
        """Sets keys in kube-env, quoted as kube-up does. `None` removes a key."""
        env = {key: value for key, value in (self.env | changes).items() if value is not None}
        text = yaml.safe_dump(env, default_style="'", sort_keys=False, width=float("inf"))
        for key in env:
            text = text.replace(f"'{key}': ", f"{key}: ", 1)
        return self.with_attribute("kube-env", text)

    def with_attribute(self, name: str, text: str | None) -> "Attributes":
        """Sets one attribute. `None` removes it."""
        return Attributes({key: value for key, value in (self | {name: text}).items() if value is not None})
