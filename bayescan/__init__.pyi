from .data.baseline import add_baseline as add_baseline
from .data.dataset import Dataset as Dataset
from .data.public import load_dataset as load_dataset
from .data.read import read_fixations as read_fixations
from .storage import load as load
from .storage import save as save
