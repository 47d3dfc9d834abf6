"""One DataFrame through SUBFCM, CPSO and PANFIS, with no boards. Run it as a script, or cell by cell."""

# %% Real weather: a row per station every five minutes.
import pandas as pd

import fuzzymote
from fuzzymote.demo.data import RECORDING

weather = pd.read_parquet(RECORDING)
weather = weather[weather["station"].between("vlinder10", "vlinder15")]
channels = ["temperature", "humidity", "wind"]

# %% SUBFCM finds the kinds of weather, and how many there are.
subfcm = fuzzymote.Subfcm(radius=0.15).fit(weather[channels])
print(pd.DataFrame(subfcm.cluster_centers_, columns=channels).assign(share=subfcm.shares_).round(2))

# %% Classes to learn. These come from the clock, which is never an input.
hour = weather["time"].dt.tz_convert("Europe/Brussels").dt.hour
weather["part"] = pd.cut(
    hour, [-1, 7, 13, 19, 23], labels=["night", "morning", "afternoon", "night"], ordered=False
)
past, future = weather[weather["time"] < "2022-09-06"], weather[weather["time"] >= "2022-09-10"]

# %% PANFIS on plain readings is a scikit-learn classifier.
classifier = fuzzymote.PanfisClassifier().fit(past[channels], past["part"])
print(f"Plain readings: {classifier.score(future[channels], future['part']):.0%} right on later days")

# %% CPSO searches each station's recent past for features that tell the classes apart.
cpso = fuzzymote.CpsoTransformer(particles=6, iterations=3, max_features=8)
cpso.fit(past[channels], past["part"], groups=past["station"], times=past["time"])
print(*cpso.plan_.feature_names, sep="\n")


# %% A model holds the plan and the rules, and predicts in fixed point exactly as a node does.
def build_dataset(frame: pd.DataFrame) -> fuzzymote.Dataset:
    """Wrap `frame` as labelled rows, grouped by station."""
    return fuzzymote.Dataset.from_frame(frame, label="part", columns=channels, group="station")


model = fuzzymote.train(build_dataset(past), plan=cpso.plan_, score=False).model
scores = fuzzymote.evaluate(model, build_dataset(future))
print(f"With the plan: {scores.accuracy:.0%} right on later days, in {scores.bytes:,} bytes")
for rule in fuzzymote.describe(model)[:3]:
    print(rule.sentence)

# %% This file is what `fuzzymote push` sends to the boards.
model.save("part-of-day.json")
