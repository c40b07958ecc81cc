"""A method that the engine has never heard of: naive Bayes on a few pixels."""

import numpy as np
import pandas as pd
from sklearn.naive_bayes import GaussianNB
from sklearn.preprocessing import StandardScaler

from pdlightning.config.section import Section
from pdlightning.data.cache import load_images
from pdlightning.evaluation.predictions import labels_of
from pdlightning.inference.compression.predictor import CompressionPredictor, pixels_of
from pdlightning.inference.preprocess import Preprocessing
from pdlightning.methods.base import Details, Fit, Method


class ToyConfig(Section):
    size: int = 8


class ToyMethod(Method):
    name = "toy"
    sections = {"toy": ToyConfig}

    def fit(self, data, context):
        spec, classes = Preprocessing("center-crop", self.config.size), self.cohort.classes
        images = load_images(self.cohort.table, spec)
        pixels, scaler = pixels_of(images[self.cohort.positions(data.train)]), StandardScaler()
        bayes = GaussianNB().fit(scaler.fit_transform(pixels), labels_of(data.train, classes))
        predictor = CompressionPredictor(spec, [], scaler, bayes, classes)
        val = data.val if len(data.val) else data.train  # the refit on all subjects has no validation rows
        return Fit(predictor, val, predictor.predict(list(images[self.cohort.positions(val)])))

    def describe(self, results, final):
        spread = [np.mean(result.fit.predictor.classifier.var_) for result in results]
        return Details("Naive Bayes.", tables={"toy_spread": pd.DataFrame({"variance": spread})})
