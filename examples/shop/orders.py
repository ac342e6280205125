import os
from email.message import EmailMessage
from typing import Self

from pydantic import BaseModel, Field, PositiveInt
from redis import Redis

database = Redis.from_url(os.environ["REDIS_URL"])


class Order(BaseModel):
    id: PositiveInt
    cents: PositiveInt
    card: str
    email: str = Field(pattern=r"^\S+@\S+$")
    address: str

    @classmethod
    def load(cls, order_id: int) -> Self:
        return cls.model_validate_json(database.hget("orders", order_id))

    def save(self) -> None:
        database.hset("orders", self.id, self.model_dump_json())

    def close(self, outcome: str) -> str:
        database.hset("outcomes", self.id, outcome)
        return outcome

    def receipt(self, payment: str) -> EmailMessage:
        message = EmailMessage()
        message["From"], message["To"] = "orders@shop.example", self.email
        message["Subject"] = f"Receipt for order {self.id}"
        message.set_content(f"You paid {self.cents / 100:.2f} EUR. Reference: {payment}")
        return message
