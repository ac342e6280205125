from email.message import EmailMessage

from pydantic import BaseModel, Field, PositiveInt


class Order(BaseModel):
    id: PositiveInt
    cents: PositiveInt
    card: str
    email: str = Field(pattern=r"^\S+@\S+$")
    address: str

    def receipt(self, payment: str) -> EmailMessage:
        message = EmailMessage()
        message["From"], message["To"] = "orders@shop.example", self.email
        message["Subject"] = f"Receipt for order {self.id}"
        message.set_content(f"You paid {self.cents / 100:.2f} EUR. Reference: {payment}")
        return message
