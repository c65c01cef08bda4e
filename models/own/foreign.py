from .user_model import UserModel

Foreign = UserModel
